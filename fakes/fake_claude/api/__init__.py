"""A Messages API on loopback that answers from a scenario or a cassette."""

from fake_claude.api.cassette import CassetteError
from fake_claude.api.fake_api import FakeApi
from fake_claude.api.request import Request

__all__ = ["CassetteError", "FakeApi", "Request"]
