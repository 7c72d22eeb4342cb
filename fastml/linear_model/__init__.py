"""Linear models."""

__all__: list[str] = []
