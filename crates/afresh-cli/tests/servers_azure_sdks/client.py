"""Prints one token after another, from Microsoft's azure-identity. It knows nothing of afresh."""

import asyncio
import sys
import time

from azure.identity import DefaultAzureCredential
from azure.identity.aio import ManagedIdentityCredential

SCOPE = "https://management.azure.com/.default"


def default() -> None:
    credential = DefaultAzureCredential()
    while True:
        print("token", credential.get_token(SCOPE).token, flush=True)
        time.sleep(0.1)


async def managed() -> None:
    async with ManagedIdentityCredential() as credential:
        while True:
            print("token", (await credential.get_token(SCOPE)).token, flush=True)
            await asyncio.sleep(0.1)


if __name__ == "__main__":
    default() if sys.argv[1] == "default" else asyncio.run(managed())
