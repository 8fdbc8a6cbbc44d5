"""Hugging Face's own hub, or the mirror that HF_ENDPOINT names."""

import os

import pytest
import urllib3

ENDPOINT = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def download(path):
    """Skips the test where the hub is not to be had."""
    try:
        reply = urllib3.request("GET", f"{ENDPOINT}/{REPOSITORY}/resolve/main/{path}", timeout=60)
    except urllib3.exceptions.HTTPError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {type(error).__name__}")
    if reply.status != 200:
        pytest.skip(f"the Hugging Face hub answers {reply.status} for {REPOSITORY}")
    return reply.data
