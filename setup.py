"""Maps the two source roots to their packages; the metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=find_packages("engine") + find_packages("kernels"),
    package_dir={"assay": "engine/assay", "assay_kernels": "kernels/assay_kernels"},
    package_data={"assay": ["py.typed", "results/report/templates/*"], "assay_kernels": ["py.typed"]},
)
