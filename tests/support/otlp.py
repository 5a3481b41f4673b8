"""An OTLP receiver that fails on demand, and the points of what it gets."""

import asyncio
import contextlib
from typing import NamedTuple

import grpc
from aiohttp import web
from google.protobuf import json_format

from rocm_exporter.outputs.otlp.transport import ExportRequest, ExportResponse


class Point(NamedTuple):
    name: str
    unit: str
    instrument: str
    attributes: dict
    start: float
    time: float
    value: float | None  # None for the end of its series


def attributes(pairs):
    return {
        pair.key: pair.value.string_value or [v.string_value for v in pair.value.array_value.values]
        for pair in pairs
    }


class Points(list):
    def __init__(self, request):
        (resource,) = request.resource_metrics
        self.resource = attributes(resource.resource.attributes)
        for metric in resource.scope_metrics[0].metrics:
            data, instrument = metric.gauge, "gauge"
            if metric.HasField("sum"):
                data = metric.sum
                instrument = "counter" if data.is_monotonic else "updown"
                instrument = {1: "delta ", 2: ""}[data.aggregation_temporality] + instrument
            for p in data.data_points:
                times = p.start_time_unix_nano / 1e9, p.time_unix_nano / 1e9
                own = attributes(p.attributes)
                value = None if p.flags else p.as_double
                self.append(Point(metric.name, metric.unit, instrument, own, *times, value))

    def all(self, name, wanted=None):
        return [
            p for p in self if p.name == name and (wanted or {}).items() <= p.attributes.items()
        ]

    def one(self, name, wanted=None):
        (point,) = self.all(name, wanted)
        return point


class Receiver:
    """Set `answer` to a coroutine function that takes the web request or the gRPC context."""

    def __init__(self):
        self.answer = None
        self.headers, self.paths, self.pushes = [], [], []

    @staticmethod
    async def hang(_):
        await asyncio.Event().wait()

    @contextlib.asynccontextmanager
    async def over_http(self, tls=None):
        async def receive(request):
            body = await request.read()
            as_json = request.content_type == "application/json"
            message = (
                json_format.Parse(body, ExportRequest())
                if as_json
                else ExportRequest.FromString(body)
            )
            self._record(message, {name.lower(): text for name, text in request.headers.items()})
            self.paths.append(request.path_qs)
            return await self.answer(request) if self.answer else web.Response()

        server = web.Server(receive, handler_cancellation=True)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    @contextlib.asynccontextmanager
    async def over_grpc(self, credentials=None):
        async def receive(message, context):
            self._record(message, dict(context.invocation_metadata()))
            return await self.answer(context) if self.answer else ExportResponse()

        export = grpc.unary_unary_rpc_method_handler(
            receive, ExportRequest.FromString, ExportResponse.SerializeToString
        )
        service = "opentelemetry.proto.collector.metrics.v1.MetricsService"
        handlers = [grpc.method_handlers_generic_handler(service, {"Export": export})]
        server = grpc.aio.server(handlers=handlers)
        if credentials:
            url = f"https://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
        else:
            url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        try:
            yield url
        finally:
            await server.stop(None)

    def _record(self, message, headers):
        self.pushes.append(Points(message))
        self.headers.append(headers)
