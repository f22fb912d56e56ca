"""The package version, which every forecast and stored file records."""

VERSION = "0.3.0"
