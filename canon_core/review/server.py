"""Serves the gallery on loopback under a secret path, and accepts changes only from the gallery's own origin."""

import mimetypes
import secrets
import socket
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import uvicorn
from filelock import FileLock, Timeout
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from canon_core.batch.database import DATABASE_PATH, ResultDatabase, open_result_database, to_display_name
from canon_core.batch.serialization import encode_json
from canon_core.errors import CanonError, UsageError
from canon_core.formats.ownership import STATE_DIRECTORY
from canon_core.options import Setup
from canon_core.review import queries

if TYPE_CHECKING:
    from canon_core.review.controller import ReviewController

LOOPBACK_ADDRESS = "127.0.0.1"
# The Windows registry can map these suffixes to other types, which browsers reject for scripts and styles.
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
SECURITY_HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
]


def serve_gallery(
    output_directory: Path, setup: Setup, port: int, on_listening: Callable[[str], None], overwrite: bool = False
) -> None:
    """Serve the gallery until interrupted. `on_listening` receives the URL once the port is open."""
    with open_result_database(output_directory):  # reject an invalid directory before listening
        secret = secrets.token_urlsafe(16)
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}") from None
    with listener:
        on_listening(f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/{secret}/")
        app = create_application(output_directory, setup, secret, overwrite)
        config = uvicorn.Config(app, log_level="warning", headers=SECURITY_HEADERS, ws="none")
        uvicorn.Server(config).run([listener])


def create_application(output_directory: Path, setup: Setup, secret: str, overwrite: bool = False) -> Starlette:
    """Return the ASGI application, with all routes under `/<secret>`."""
    for suffix, media_type in MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    gallery = _GalleryEndpoints(output_directory.absolute(), setup, overwrite)
    routes = [
        Route("/api/overview", gallery.get_overview),
        Route("/api/status", gallery.get_status),
        Route("/api/cards", gallery.get_cards),
        Route("/api/cards/{card_ids}", gallery.get_cards_by_id),
        Route("/api/counts", gallery.get_counts),
        Route("/api/cards/{card_id}/image", gallery.get_image),
        Route("/api/decisions", gallery.post_decisions, methods=["POST"]),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True)),
    ]
    not_found = PlainTextResponse("Open the complete URL that `canon review` printed.", 404)
    return Starlette(
        routes=[Mount(f"/{secret}", routes=routes), Route("/", not_found)],
        # Prevents DNS rebinding, which would give another site's pages this origin.
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK_ADDRESS, "localhost"])],
        exception_handlers={
            CanonError: _make_error_handler(409),
            OSError: _make_error_handler(409),
            msgspec.DecodeError: _make_error_handler(400),
        },
        lifespan=gallery.manage_lifespan,
    )


class _GalleryEndpoints:
    def __init__(self, output_directory: Path, setup: Setup, overwrite: bool) -> None:
        self._output_directory, self._setup, self._overwrite = output_directory, setup, overwrite
        self._controller: ReviewController | None = None
        self._lock, self._decision_lock = threading.Lock(), threading.Lock()

    def get_overview(self, request: Request) -> Response:
        with self._open_snapshot() as database:
            directories, categories = queries.list_directories(database), queries.list_categories(database)
        name = to_display_name(self._output_directory.resolve().name)
        return _make_json_response({"name": name, "directories": directories, "categories": categories})

    def get_status(self, request: Request) -> Response:
        """Open pages poll this, and reload their cards when `change_token` differs."""
        with self._open_snapshot() as database:
            input_error = queries.find_input_error(database, request.query_params.get("card_id", ""))
            metadata = (self._output_directory / DATABASE_PATH).stat()
        token = f"{metadata.st_mtime_ns}-{metadata.st_size}"
        return _make_json_response({"change_token": token, "is_locked": self._is_locked(), "input_error": input_error})

    def get_cards(self, request: Request) -> Response:
        with self._open_snapshot() as database:
            cards, next_start = queries.query_cards(database, _parse_filter(request))
        return _make_json_response({"cards": cards, "next_start": next_start})

    def get_cards_by_id(self, request: Request) -> Response:
        card_ids = request.path_params["card_ids"].split(",")
        with self._open_snapshot() as database:
            return _make_json_response([queries.load_card(database, card_id) for card_id in card_ids])

    def get_counts(self, request: Request) -> Response:
        with self._open_snapshot() as database:
            return _make_json_response(queries.count_cards_by_state(database, _parse_filter(request)))

    def get_image(self, request: Request) -> Response:
        from canon_core.review.controller import ImageRequest

        query = {**request.query_params, "rotation": request.query_params.get("rotation", "").split(",")}
        image_request = msgspec.convert(query, ImageRequest, strict=False)
        png = self._get_controller().render_image(request.path_params["card_id"], image_request)
        return Response(png, media_type="image/png", headers={"Cache-Control": "private, max-age=86400, immutable"})

    async def post_decisions(self, request: Request) -> Response:
        if request.headers.get("origin") != f"http://{request.headers['host']}":
            return PlainTextResponse("Changes are accepted only from the gallery's own page.", 403)
        return await run_in_threadpool(self._apply_decisions, await request.body())

    @asynccontextmanager
    async def manage_lifespan(self, _: Starlette) -> AsyncIterator[None]:
        thread = threading.Thread(target=lambda: self._get_controller().warm_up())  # while the browser starts
        thread.start()
        yield
        thread.join()
        self._get_controller().close()

    def _apply_decisions(self, body: bytes) -> Response:
        from canon_core.review.controller import Decision

        decisions = msgspec.json.decode(body, type=list[Decision])
        with self._decision_lock:
            return _make_json_response(self._get_controller().apply_decisions(decisions))

    @contextmanager
    def _open_snapshot(self) -> Iterator[ResultDatabase]:
        """Read in one transaction, so that a card's pose and version belong together while a run writes."""
        with open_result_database(self._output_directory) as database:
            database.connection.execute("BEGIN")
            yield database

    def _is_locked(self) -> bool:
        """Return whether another command holds the lock of the output directory."""
        if not self._decision_lock.acquire(blocking=False):
            return False
        try:
            with FileLock(self._output_directory / STATE_DIRECTORY / "lock", timeout=0):
                return False
        except OSError as error:  # a read-only directory cannot be locked, and so has no run
            return isinstance(error, Timeout)
        finally:
            self._decision_lock.release()

    def _get_controller(self) -> "ReviewController":
        """Create the controller on first use, so that the card list does not wait for the engine's imports."""
        from canon_core.review.controller import ReviewController

        with self._lock:
            if self._controller is None:
                self._controller = ReviewController(self._output_directory, self._setup, self._overwrite)
            return self._controller


def _parse_filter(request: Request) -> queries.CardFilter:
    return msgspec.convert(dict(request.query_params), queries.CardFilter, strict=False)


def _make_json_response(value: object) -> Response:
    return Response(encode_json(value), media_type="application/json", headers={"Cache-Control": "no-store"})


def _make_error_handler(status_code: int) -> Callable[[Request, Exception], Response]:
    return lambda _, error: PlainTextResponse(to_display_name(str(error)), status_code)
