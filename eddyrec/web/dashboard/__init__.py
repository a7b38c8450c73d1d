"""The dashboard: plain files that hold no data and need no key, and the routes that they call."""

from eddyrec.web.dashboard.data import routes
from eddyrec.web.dashboard.files import pages

__all__ = ["pages", "routes"]
