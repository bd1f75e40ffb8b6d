"""Reads logs as instruments, phones and spreadsheets save them."""

from statlin.logs.reader import read_log

__all__ = ["read_log"]
