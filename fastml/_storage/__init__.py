"""Model files: `save` and `load`. docs/model_files.md describes the format."""
