"""Panels, menus and the preferences."""
