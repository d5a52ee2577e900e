"""A client of the gallery's HTTP API."""

from urllib.parse import urlsplit

import httpx
import numpy as np


def create_client(url: str) -> httpx.Client:
    origin = "http://" + urlsplit(url).netloc
    return httpx.Client(base_url=url + "api", headers={"Origin": origin}, timeout=120, trust_env=False)


def find_card(api: httpx.Client, title: str) -> dict:
    return next(card for card in api.get("cards").json()["cards"] if card["title"] == title)


def make_decision(card: dict, rotation, action: str = "accept") -> dict:
    values = None if rotation is None else np.ravel(rotation).tolist()
    return {"card_id": card["id"], "version": card["version"], "action": action, "rotation": values}


def post_decision(api: httpx.Client, card: dict, rotation, action: str = "accept") -> dict:
    """Return the result of one decision: its `card` and its `error`."""
    return api.post("decisions", json=[make_decision(card, rotation, action)]).raise_for_status().json()[0]
