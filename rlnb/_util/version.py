"""The version of rlnb."""

VERSION = "1.1.0"
