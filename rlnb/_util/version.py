"""The version of rlnb."""

VERSION = "1.0.0"
