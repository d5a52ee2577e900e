"""Requests a category's part names from a language model. Only the category's name is sent."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from canon_core.common.paths import get_cache_directory
from canon_core.errors import CanonError, UsageError
from canon_core.extras import require_extra
from canon_core.perception.part_validation import MAX_NAME_LENGTH, normalize_name, normalize_part_names

with require_extra("openai"):
    import openai
    from pydantic import AnyHttpUrl, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

DEFAULT_BASE_URL = "https://api.openai.com/v1"
TIMEOUT_SECONDS = 60.0  # per attempt; a small local model on a CPU takes tens of seconds
RETRY_COUNT = 1  # covers a transient rate limit without a long wait
MAX_QUOTE_LENGTH = 200  # characters of a response that an error message quotes
SYSTEM_PROMPT = (
    "The user's message is the name of a category of objects, and nothing else. List three to six parts of such an "
    "object whose positions tell its top from its bottom and its front from its back. Each must be visible from "
    "outside, and named by a short everyday English noun phrase that an object detector would know. "
    'Answer in JSON, as {"parts": ["...", "..."]}.'
)
_URL_ADAPTER: TypeAdapter[AnyHttpUrl | None] = TypeAdapter(AnyHttpUrl | None)


class _PartNamesResponse(BaseModel):
    model_config = ConfigDict(extra="forbid", title="PartNames")
    parts: list[str]


class _ChatMessage(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _ChatChoice(BaseModel):
    message: _ChatMessage
    finish_reason: str | None = None


class _ChatCompletion(BaseModel):
    """The fields of a chat completion that are used. The client accepts any status 200 body, even a web page."""

    choices: list[_ChatChoice] = Field(min_length=1)


class _CachedPartNames(BaseModel):
    version: Literal[1]
    category: str
    parts: tuple[str, ...]


def request_part_names(category: str, model: str, timeout_seconds: float = TIMEOUT_SECONDS) -> tuple[str, ...]:
    """Return the part names that `model` gives, from `OPENAI_BASE_URL` or else from OpenAI. Results are cached."""
    category = normalize_name(category)
    if not 0 < len(category) <= MAX_NAME_LENGTH:
        raise UsageError(f"the category has {len(category)} characters: expected 1 to {MAX_NAME_LENGTH}, as in 'chair'")
    path = _get_cache_path(category, model)
    with suppress(OSError, ValidationError):  # a corrupt or outdated entry is a cache miss
        return _CachedPartNames.model_validate_json(path.read_bytes()).parts
    names = _parse_completion(_request_completion(category, model, timeout_seconds))
    with suppress(OSError):  # the cache is optional
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_CachedPartNames(version=1, category=category, parts=names).model_dump_json(), encoding="utf-8")
    return names


def _get_base_url() -> str | None:
    """Return OPENAI_BASE_URL, or None if it is unset or blank."""
    return os.environ.get("OPENAI_BASE_URL", "").strip() or None


def _get_cache_path(category: str, model: str) -> Path:
    cache_key = json.dumps([_get_base_url(), model, SYSTEM_PROMPT, category])
    return get_cache_directory() / "part-names" / f"{hashlib.sha256(cache_key.encode()).hexdigest()}.json"


def _create_client(timeout_seconds: float) -> openai.OpenAI:
    key, base_url = os.environ.get("OPENAI_API_KEY", "").strip(), _get_base_url()
    if not key and not base_url:
        raise UsageError("to ask a language model, set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own")
    if not (key.isascii() and key.isprintable()):
        raise UsageError("OPENAI_API_KEY contains a non-ASCII or control character: copy the whole key again")
    try:
        _URL_ADAPTER.validate_python(base_url)
    except ValidationError:
        raise UsageError("OPENAI_BASE_URL is not a URL such as http://localhost:8000/v1") from None
    return openai.OpenAI(
        api_key=key or "unused",  # the client requires a key
        base_url=base_url or DEFAULT_BASE_URL,  # with None, the client would read an empty OPENAI_BASE_URL as the URL
        timeout=timeout_seconds,
        max_retries=RETRY_COUNT,
    )


def _request_completion(category: str, model: str, timeout_seconds: float) -> bytes:
    try:
        with _create_client(timeout_seconds) as client:
            return client.chat.completions.with_raw_response.create(
                model=model,
                messages=[{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": category}],
                response_format={
                    "type": "json_schema",
                    "json_schema": {
                        "name": "part_names",
                        "strict": True,
                        "schema": _PartNamesResponse.model_json_schema(),
                    },
                },
            ).content
    except openai.APITimeoutError:
        cause = f"did not answer within {timeout_seconds:g} s"
    except openai.APIConnectionError:
        cause = "could not be reached: check the network and OPENAI_BASE_URL"
    except openai.AuthenticationError:  # the response can contain part of the key, so it is not quoted
        cause = "did not accept the key in OPENAI_API_KEY"
    except openai.RateLimitError:
        cause = "is over its rate limit or quota: try again later"
    except openai.APIStatusError as error:
        cause = f"answered with HTTP status {error.status_code}: {_quote_redacted(error.response.text)}"
    raise _make_request_error(cause)


def _parse_completion(body: bytes) -> tuple[str, ...]:
    try:
        choice = _ChatCompletion.model_validate_json(body).choices[0]
    except ValidationError:
        raise _make_request_error("sent something other than a chat completion: check OPENAI_BASE_URL") from None
    if choice.message.refusal:
        raise _make_request_error(f"refused: {_quote_redacted(choice.message.refusal)}")
    if choice.finish_reason == "content_filter":
        raise _make_request_error("refused: its content filter stopped the answer")
    content = choice.message.content or ""
    try:
        return normalize_part_names(_PartNamesResponse.model_validate_json(content).parts)
    except ValidationError:
        cause = "was cut off" if choice.finish_reason == "length" else "did not answer in the JSON schema"
        raise _make_request_error(f"{cause}: {_quote_redacted(content)}") from None
    except UsageError as error:
        raise _make_request_error(f"gave an answer that cannot be used: {error}") from None


def _quote_redacted(text: str) -> str:
    if key := os.environ.get("OPENAI_API_KEY", "").strip():
        text = text.replace(key, "[key]")
    return repr(text[:MAX_QUOTE_LENGTH])


def _make_request_error(cause: str) -> CanonError:
    return UsageError(f"the language model {cause}. You can also type the names with --parts.")
