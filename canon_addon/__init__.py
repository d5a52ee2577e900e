"""The Canon extension for Blender. bpy is imported only on registration, so `engine_client` loads without it."""


def register() -> None:
    """Enable the add-on."""
    from . import registration

    registration.register()


def unregister() -> None:
    """Disable the add-on."""
    from . import registration

    registration.unregister()
