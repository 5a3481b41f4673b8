"""`rocm-exporter cleanup`, which the chart's hook runs."""

import asyncio
import os
from collections.abc import AsyncIterator
from http import HTTPStatus

import click

from rocm_exporter.kubernetes.account import COMPONENT, account_of
from rocm_exporter.kubernetes.client import (
    DRA_GROUP,
    ONLY_METADATA_LIST,
    ApiClient,
    ApiError,
    ApiObject,
    ApiStruct,
    ObjectList,
    tolerating,
)
from rocm_exporter.outputs.device_taints import rules
from rocm_exporter.outputs.node_condition.api import CONDITION

PAGE_SIZE = 250


class _FieldsEntry(ApiStruct, frozen=True):
    manager: str = ""


class _ManagedMeta(ApiStruct, frozen=True):
    name: str
    managed_fields: tuple[_FieldsEntry, ...] = ()


class _ManagedObject(ApiStruct, frozen=True):
    metadata: _ManagedMeta


@click.command()
@click.option("--node-condition", is_flag=True, help=f"Remove {CONDITION} from every Node.")
@click.option("--device-taints", is_flag=True, help="Delete the exporter's DeviceTaintRules.")
def cleanup(*, node_condition: bool, device_taints: bool) -> None:
    """Remove what the exporters have written to a Kubernetes cluster.

    The Helm chart runs this in a pod, after an uninstall or when an option is turned off.
    """
    if not (node_condition or device_taints):
        raise click.UsageError("give --node-condition, --device-taints or both")
    client = ApiClient(account_of("cleanup", os.environ))
    try:
        if node_condition:
            asyncio.run(_remove_conditions(client))
        if device_taints:
            asyncio.run(_delete_rules(client))
    except ApiError as error:
        raise click.ClickException(f"the API server: {error}") from None


async def _remove_conditions(client: ApiClient) -> None:
    patch = {"status": {"conditions": [{"type": CONDITION, "$patch": "delete"}]}}
    async for node in _written_by_us(client, "api/v1/nodes"):
        with tolerating(HTTPStatus.NOT_FOUND):
            await client.patch(f"api/v1/nodes/{node}/status", patch, ApiObject)
            click.echo(f"removed {CONDITION} from the Node {node}")


async def _delete_rules(client: ApiClient) -> None:
    with tolerating(HTTPStatus.NOT_FOUND):  # a server that does not offer them has none
        path = f"apis/{await client.version_with(DRA_GROUP, rules.RESOURCE)}/{rules.RESOURCE}"
        async for name in _written_by_us(client, path, labelSelector=rules.NODE_LABEL):
            await client.delete(f"{path}/{name}")
            click.echo(f"deleted the DeviceTaintRule {name}")


async def _written_by_us(client: ApiClient, path: str, **query: str) -> AsyncIterator[str]:
    """Their names. What another release or node-problem-detector wrote is theirs to keep."""
    ours = {client.account.manager, COMPONENT}  # the second is that of a pod that names none
    query["limit"] = str(PAGE_SIZE)
    while True:
        page = await client.get(path, ObjectList[_ManagedObject], ONLY_METADATA_LIST, **query)
        for each in page.items or ():
            if any(entry.manager in ours for entry in each.metadata.managed_fields):
                yield each.metadata.name
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page
