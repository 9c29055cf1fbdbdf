"""Posts signed JSON, in the manner of Standard Webhooks."""

import asyncio
import hmac
import time
from base64 import b64encode

import httpx
import orjson

from minga.hooks.process import HookError
from minga.units import show_duration


def signing_key(project_secret: bytes, subject: str) -> bytes:
    return hmac.digest(project_secret, f"webhook {subject}".encode(), "sha256")


def shown_secret(key: bytes) -> str:
    return f"whsec_{b64encode(key).decode()}"


def client_for(url: str) -> httpx.AsyncClient:
    # Loading the system's certificates takes longer than a post does.
    return httpx.AsyncClient(timeout=None, verify=url.startswith("https://"), trust_env=False)


async def post(
    client: httpx.AsyncClient, url: str, key: bytes, message_id: str, body: object, seconds: float
) -> None:
    content, timestamp = orjson.dumps(body), str(int(time.time()))
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + content, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }
    try:
        async with asyncio.timeout(seconds):
            async with client.stream("POST", url, content=content, headers=headers) as response:
                async for _ in response.aiter_raw():
                    pass
    except TimeoutError:
        raise HookError(f"the webhook gave no answer in {show_duration(seconds)}") from None
    except httpx.HTTPError as error:
        raise HookError(f"the webhook could not be reached ({error!s:.200})") from None
    if not response.is_success:
        raise HookError(f"the webhook answered {response.status_code}")
