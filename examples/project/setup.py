"""Builds csrc/kepler.cu with nvcc. It includes no torch header, so that takes seconds."""

import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# For example, 80 for an A100. Newer GPUs run the PTX that comes with it.
ARCHITECTURE = os.environ.get("TINYOPS_ARCH", "90")


class BuildWithNvcc(build_ext):
    def get_ext_filename(self, fullname):
        # ctypes loads it, so one build serves every version of Python.
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, extension):
        library = Path(self.get_ext_fullpath(extension.name))
        library.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-shared", "-Xcompiler=-fPIC", f"-arch=sm_{ARCHITECTURE}"]
        self.spawn(["nvcc", *flags, *extension.sources, "-o", str(library)])


setup(
    ext_modules=[Extension("tinyops._kepler", ["csrc/kepler.cu"])],
    cmdclass={"build_ext": BuildWithNvcc},
)
