"""Register and unregister the add-on's classes, properties and handlers."""

import bpy

from . import engine_session, overlay, properties, thumbnails
from .operators import base, batch_run, canonicalize, corrections, installation, library, matching, parts, publishing
from .scene import object_state
from .ui import feature_panels, job_status, menus, panels, preferences, review

OPERATOR_MODULES = (base, installation, canonicalize, corrections, library, parts, matching, publishing, batch_run)
UI_MODULES = (preferences, panels, feature_panels, review, menus)
CLASSES = [cls for module in (properties, *OPERATOR_MODULES, *UI_MODULES) for cls in module.CLASSES]
REGISTERED_MODULES = (object_state, thumbnails, properties, job_status, review, overlay, menus)
"""The modules that extend Blender's own types."""


def register() -> None:
    """Register all classes, and then the properties and handlers that use them."""
    for cls in CLASSES:
        bpy.utils.register_class(cls)
    for module in REGISTERED_MODULES:
        module.register()


def unregister() -> None:
    """Undo `register`, and stop all jobs and the engine."""
    for module in reversed(REGISTERED_MODULES):
        module.unregister()
    base.stop_all_jobs()
    engine_session.stop_engine()
    for cls in reversed(CLASSES):
        bpy.utils.unregister_class(cls)
