from pathlib import Path

from setuptools import find_packages, setup

# `envs/` and `models/` are top-level folders that install inside `torchbeast_ext`.
NESTED = ["envs", "models"]
folders = find_packages(include=[f"{name}*" for name in NESTED])
packages = {*find_packages(include=["torchbeast_ext*"]), *(f"torchbeast_ext.{name}" for name in folders)}

setup(
    name="torchbeast_ext",
    version="0.4.0",
    description="Fast research on exploration in sparse-reward, procedurally generated worlds",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=sorted(packages),
    package_dir={"torchbeast_ext": "torchbeast_ext", **{f"torchbeast_ext.{name}": name for name in NESTED}},
    package_data={"torchbeast_ext": ["py.typed"]},
    install_requires=[
        "cloudpickle>=3.0",
        "filelock>=3.13",
        "grpcio>=1.66",
        "gymnasium>=1.1",
        "matplotlib>=3.10",
        "minigrid>=3.4",
        "numba>=0.61",
        "numpy>=2.0",
        "pandas>=2.2",
        "pillow>=10.1",
        "protobuf>=5.27",
        "pydantic>=2.7",
        "scipy>=1.15",
        "tabulate>=0.9",
        "torch>=2.6",
        "tqdm>=4.66",
    ],
    extras_require={
        "atari": ["ale-py>=0.11", "opencv-python-headless>=4.10"],
        "dev": [
            "build>=1.2",
            "hypothesis>=6.100",
            "mypy>=1.11",
            "pandas-stubs>=2.2",
            "psutil>=5.9",
            "pytest>=8",
            "pytest-xdist>=3.5",
            "ruff>=0.6",
        ],
        "slurm": ["submitit>=1.5"],
        "tensorboard": ["tensorboard>=2.18"],
        "wandb": ["wandb>=0.32"],
    },
    entry_points={"console_scripts": ["torchbeast-ext = torchbeast_ext.cli.main:main"]},
)
