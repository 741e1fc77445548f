"""Whether the W&B service can be reached, found out in seconds rather than W&B's own minutes."""

import http.client
import os
from urllib.error import HTTPError
from urllib.request import Request, urlopen

_TIMEOUT_SECONDS = 5


def answers(url: str) -> bool:
    """Whether a server replies at `url`, through a proxy if one is set. Any status will do."""
    try:
        urlopen(Request(url, method="HEAD"), timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as reply:
        # A proxy that has no route, or forbids it, answers in the server's place.
        return reply.code not in (403, 407, 502, 503, 504)
    except (OSError, ValueError, http.client.HTTPException):
        return False
    return True


def service_url() -> str:
    """Where W&B would connect."""
    import wandb

    # W&B reads the environment only once in a process.
    return os.environ.get("WANDB_BASE_URL") or wandb.setup().settings.base_url
