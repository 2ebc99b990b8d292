"""Installs actionlint, and the shellcheck that it calls, from conda-forge into a folder."""

import asyncio
import os
import sys

import rattler


async def install(folder: str) -> None:
    machine = rattler.VirtualPackage.detect()
    wanted = ["actionlint 1.7.*", "shellcheck"]
    found = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
    await rattler.install(found, folder, show_progress=False)


asyncio.run(install(sys.argv[1]))
os._exit(0)  # rattler's threads now and then crash an interpreter that is shutting down
