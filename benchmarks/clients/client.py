"""Lists pods once a second with the Python library that is named."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable

IN_CLUSTER = "KUBERNETES_SERVICE_HOST" in os.environ


async def repeat(call: Callable[[], object]) -> None:
    while True:
        try:
            if isinstance(result := call(), Awaitable):
                await result
        except Exception as error:  # A long-running program outlives a 401.
            print(str(error).splitlines()[0], flush=True)
        await asyncio.sleep(1)


async def with_kubernetes() -> None:
    from kubernetes import client, config

    config.load_incluster_config() if IN_CLUSTER else config.load_kube_config()
    api = client.CoreV1Api()
    await repeat(lambda: api.list_namespaced_pod("default"))


async def with_kubernetes_asyncio() -> None:
    from kubernetes_asyncio import client, config

    config.load_incluster_config() if IN_CLUSTER else await config.load_kube_config()
    api = client.CoreV1Api()
    await repeat(lambda: api.list_namespaced_pod("default"))


async def with_kr8s() -> None:
    import kr8s

    api = kr8s.api()
    await repeat(lambda: list(api.get("pods")))


async def with_lightkube() -> None:
    from lightkube import Client
    from lightkube.resources.core_v1 import Pod

    client = Client()
    await repeat(lambda: list(client.list(Pod)))


if __name__ == "__main__":
    asyncio.run(globals()[f"with_{sys.argv[1]}"]())
