"""A package only so that it is installed. See sitecustomize.py."""
