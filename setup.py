"""Every folder with an __init__.py installs under the one name `canwarden`, which pyproject.toml cannot say."""

from setuptools import find_packages, setup

setup(package_dir={"canwarden": "."}, packages=["canwarden", *(f"canwarden.{name}" for name in find_packages())])
