"""The package version, which every forecast and stored file records."""

VERSION = "0.2.0.9000"
