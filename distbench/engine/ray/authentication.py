"""Explains why a Ray cluster rejected this process. Ray uses one message for several causes."""

import os

from ray._raylet import AuthenticationMode, AuthenticationTokenLoader, get_authentication_mode

from distbench.core.errors import InputError


def make_authentication_error(address: str, requires_token: bool | None = None) -> InputError:
    """Return the error for an authentication failure at `address`. It never quotes the token.

    `requires_token` is whether the cluster has token authentication enabled, or None if unknown.
    """
    cluster = f"The Ray cluster at {address}"
    if requires_token is False:
        return InputError(
            f"{cluster} has token authentication disabled, but it is enabled here. "
            "Set RAY_AUTH_MODE=disabled."
        )
    if get_authentication_mode() != AuthenticationMode.TOKEN:
        return InputError(
            f"{cluster} requires a token, but RAY_AUTH_MODE disables authentication here. "
            "Set RAY_AUTH_MODE=token."
        )
    if AuthenticationTokenLoader.instance().has_token(ignore_auth_mode=True):
        variables = ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")
        source = next(filter(os.environ.get, variables), "~/.ray/auth_token")
        message = f"{cluster} rejected the token from {source}. Use that cluster's token."
    else:
        message = (
            f"No token is set for the Ray cluster at {address}. Put it in RAY_AUTH_TOKEN, or the "
            "path of its file in RAY_AUTH_TOKEN_PATH."
        )
    if requires_token is None:
        message += " If the cluster has authentication disabled, set RAY_AUTH_MODE=disabled."
    return InputError(message)
