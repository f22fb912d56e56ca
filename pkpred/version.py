"""The package version, which every forecast and stored file records."""

VERSION = "0.1.0"
