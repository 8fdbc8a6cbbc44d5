"""The program of the pause container, which keeps a pod's namespaces open.

Kubernetes' own is in a registry, and this container alone gets none of the host's folders, so it has
to be a static executable. One that only sleeps is small enough to write out here.
"""

import struct

LOAD_ADDRESS = 0x400000
FILE_HEADER = struct.Struct("<4s4B8xHHIQQQIHHH6x")
PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")

SLEEP_FOREVER = bytes.fromhex(
    "6a22"  # push 34, the number of pause(2)
    "58"  # pop rax
    "0f05"  # syscall
    "ebf9"  # jmp back to the push
)


def executable() -> bytes:
    """An x86-64 ELF file with one segment: all of itself."""
    headers = FILE_HEADER.size + PROGRAM_HEADER.size
    size = headers + len(SLEEP_FOREVER)
    file_header = FILE_HEADER.pack(
        *(b"\x7fELF", 2, 1, 1, 0),  # 64-bit, little-endian, version 1, System V
        *(2, 62, 1),  # an executable, for x86-64, version 1
        LOAD_ADDRESS + headers,  # the entry point
        *(FILE_HEADER.size, 0, 0),  # where the program header is; no sections; no flags
        *(FILE_HEADER.size, PROGRAM_HEADER.size, 1),  # the headers' sizes; one segment
    )
    program_header = PROGRAM_HEADER.pack(
        *(1, 0b101, 0),  # load it, to read and run, from the start of the file
        *(LOAD_ADDRESS, LOAD_ADDRESS, size, size),
        0x1000,  # aligned to a page
    )
    return file_header + program_header + SLEEP_FOREVER
