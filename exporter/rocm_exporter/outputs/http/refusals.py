"""The answers to a request that cannot be met."""

from aiohttp import web

from rocm_exporter.history.report import HistoryError, NoHistoryError, NoSuchGpuError


def refusal(status: int, error: Exception) -> web.Response:
    headers = {"X-Content-Type-Options": "nosniff"}  # it may quote the request
    return web.Response(status=status, text=f"{error}\n", headers=headers)


def history_refusal(error: HistoryError) -> web.Response:
    return refusal(404 if isinstance(error, NoHistoryError | NoSuchGpuError) else 503, error)
