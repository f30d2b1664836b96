"""Package metadata. Tool settings are in pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent

setup(
    name="calib-jax",
    version="0.1.0",
    description="Train image classifiers whose confidence can be trusted, in JAX.",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    classifiers=["Operating System :: POSIX :: Linux", "Operating System :: MacOS"],
    packages=[*find_packages(include=["calib_jax*"]), "calib_jax.configs"],
    package_dir={"calib_jax": "calib_jax", "calib_jax.configs": "configs"},
    package_data={
        "": ["templates/*"],
        "calib_jax": ["py.typed"],
        "calib_jax.configs": ["*/*.py"],
        "calib_jax.data": ["fashion_mnist/*"],
        "calib_jax.studies": ["published.csv"],
    },
    include_package_data=False,
    install_requires=[
        "absl-py>=2.3",
        "beautifulsoup4>=4.14",  # 4.13 decodes an empty file as "b''"
        "etils[epath]>=1.13",
        "filelock>=4.7",
        "flatbuffers>=24.3",  # jax.export serialises with it
        "flax>=0.12.8",
        "google-crc32c>=1.6",
        "grain>=0.2.19",
        "importlib-resources>=6",  # TFDS needs it, and doesn't always say so
        "imagecodecs>=2025.3.30",
        "jax>=0.10.2",
        "jinja2>=3.1",
        "matplotlib>=3.9",
        "ml-collections>=1.1",
        "numpy>=2.1",
        "openpyxl>=3.1",
        "orjson>=3.10",
        "optax>=0.2.8",  # 0.2.7 fails to import beside JAX 0.10
        "orbax-checkpoint>=0.12.8",  # for PathDeleter
        "pandas>=2.2",
        "pillow>=11.3",
        "psutil>=5.9.4",
        "pyarrow>=17",
        "pylatexenc>=2.10",
        "requests>=2.32",
        "safetensors>=0.4",
        "python-dateutil>=2.9",
        "scipy>=1.14",
        "tabulate>=0.9",
        "tensorboardX>=2.6",
        "tensorflow-datasets>=4.9.10",
        "threadpoolctl>=3.5",
        "tifffile>=2025.3.30",
        "tqdm>=4.66",
        "urllib3>=2",  # earlier ones take a cut connection for the end of a download
    ],
    extras_require={
        "cuda": ["jax[cuda13]"],
        "cuda12": ["jax[cuda12]"],
        "tpu": ["jax[tpu]"],
        "gcs": ["gcsfs", "google-cloud-storage", "google-cloud-storage-control"],
        "sklearn": ["scikit-learn>=1.6"],
        "onnx": ["onnx>=1.17", "onnxruntime>=1.20"],
        "hub": ["huggingface_hub"],
        "benchmark": [
            "laplace-torch",
            "mapie",
            "numba",  # probmetrics imports it
            "onnxscript",
            "probmetrics",
            "pytorch-ood",
            "scikit-learn",
            "torch",
            "torchmetrics",
            "torchvision",
            "transformers",
        ],
        "dev": [
            "build",
            "gcp-storage-emulator",
            "gcsfs",
            "hypothesis",
            "import-linter",
            "mypy",
            "huggingface_hub",
            "onnx",
            "onnxruntime",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-learn",
            "setuptools",
        ],
    },
    entry_points={"console_scripts": ["calib-jax = calib_jax.cli:main"]},
)
