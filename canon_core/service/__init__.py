"""The add-on's engine process: `python -m canon_core.service SETUP`, where SETUP is a `Setup` in JSON."""
