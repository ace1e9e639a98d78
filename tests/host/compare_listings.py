#!/usr/bin/env python3
"""Compares a listing of cordon's with strace's of another run, line by line for each thread.

Usage: compare_listings.py [--recorded] STRACE_LOG LISTING

strace's log is made with `-f -y` and an `-s` that cuts no buffer. Each buffer in it is replaced by
its length. What differs between any two runs is masked in both: ids, inodes, memory addresses,
times and free space. With --recorded, an address or `?` may stand for a structure that an ordinary
recording does not copy. Prints the lines that differ, or else how many agree.
"""

import difflib
import re
import sys
from collections import defaultdict

STRING = r'"(?:[^"\\]|\\.)*"'
CHARACTER = re.compile(r"\\[0-7]{1,3}|\\x..|\\.|.")
TOKEN = re.compile(rf"{STRING}|(?<=[\dD])<[^<>]*>|/\*.*?\*/|.")
# The position of the buffer among each call's arguments.
BUFFERS = {
    "getrandom": 0,
    **dict.fromkeys(["read", "write", "pread64", "pwrite64", "sendto", "recvfrom"], 1),
    **dict.fromkeys(["listxattr", "llistxattr", "flistxattr"], 1),
    **dict.fromkeys([f"{how}{verb}xattr" for how in ("", "l", "f") for verb in ("get", "set")], 2),
}
SPAWNS = ("clone", "clone3", "fork", "vfork")
RETURN_AN_ID = (*SPAWNS, "getpid", "gettid", "getppid", "getpgrp", "set_tid_address", "wait4")
TAKE_IDS = {"wait4": 1, "kill": 1, "tkill": 1, "tgkill": 2, "sched_getaffinity": 1, "prlimit64": 1}
MASKS = [
    (r"0x[0-9a-f]{8,12}\b", "ADDRESS"),
    (r"(si_pid=|parent_tid=\[|/proc/|nl_pid=)[1-9]\d*", r"\1ID"),
    (r"(pipe|socket):\[\d+\]", r"\1:[INODE]"),
    (r"(ru_.time=|left )\{[^}]*\}", r"\1TIME"),
    (r"(si_.time=)\d+( /\*.*?\*/)?", r"\1TIME"),
    (r"(f_blocks|f_bfree|f_bavail|f_files|f_ffree)=\d+", r"\1=N"),
    (r"(uptime|freeram|sharedram|bufferram|freeswap|procs)=\d+", r"\1=N"),
    (r"loads=\[[^]]*\]", "loads=N"),
    (r"(sin6?_port=htons)\([3-6]\d{4}\)", r"\1(EPHEMERAL)"),
    (r"^rt_sigreturn\(.*", "rt_sigreturn"),
]
# What even an ordinary recording has.
ESSENTIAL = re.compile(r'\{sa_family=|\["|"|\[\d+<[^>]*>, |\[\{WIF|\{flags=')

Threads = dict[str, list[str]]


def split_call(line: str) -> tuple[str, list[str], str]:
    """The name, the arguments and the result."""
    name, _, rest = line.partition("(")
    arguments, depth = [""], 0
    for token in TOKEN.finditer(rest):
        if depth == 0 and token[0] == ")":
            result = rest[token.end() :].strip().removeprefix("= ")
            return name, [argument.strip() for argument in arguments], result
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0 and token[0] == ",":
            arguments.append("")
        else:
            arguments[-1] += token[0]
    return name, arguments, ""


def as_length(string: str) -> str:
    length = len(CHARACTER.findall(string[1:-1]))
    return f'""...{length}B' if length else '""'


def mask_call(line: str, has_contents: bool) -> str:
    name, arguments, result = split_call(line)
    if has_contents and name in BUFFERS and re.fullmatch(STRING, arguments[BUFFERS[name]]):
        arguments[BUFFERS[name]] = as_length(arguments[BUFFERS[name]])
    if name == "getdents64":
        arguments[1] = "ENTRIES"
    for position in range(TAKE_IDS.get(name, 0)):
        arguments[position] = re.sub(r"^[1-9]\d*$", "ID", arguments[position])
    if name in RETURN_AN_ID:
        result = re.sub(r"^[1-9]\d*$", "ID", result)
    line = f"{name}({', '.join(arguments)}) = {result}"
    if has_contents:
        line = re.sub(rf"(?<=iov_base=){STRING}", lambda found: as_length(found[0]), line)
    return line


def read_threads(path: str) -> Threads:
    """Each thread's lines, with the halves of a call joined."""
    threads: Threads = defaultdict(list)
    with open(path, encoding="ascii") as log:
        for line in log:
            thread, text = line.rstrip("\n").split(None, 1)
            if resumed := re.match(r"<\.\.\. \w+ resumed>", text):
                begun = threads[thread].pop().removesuffix(" <unfinished ...>")
                text = begun + text[resumed.end() :]
            threads[thread].append(text)
    return threads


def family_lines(threads: Threads, thread: str, has_contents: bool) -> list[str]:
    """A thread's masked lines, and then those of each of its children."""
    lines, children = [], []
    for line in threads.pop(thread):
        if line.partition("(")[0] in SPAWNS:
            children.append(split_call(line)[2])
        if not line.startswith(("---", "+++")):
            line = mask_call(line, has_contents)
        for pattern, replacement in MASKS:
            line = re.sub(pattern, replacement, line)
        lines.append(line)
    for child in children:
        if child in threads:
            lines += family_lines(threads, child, has_contents)
    return lines


def masked_lines(path: str, has_contents: bool) -> list[str]:
    threads = read_threads(path)
    lines = []
    while threads:
        lines += family_lines(threads, next(iter(threads)), has_contents)
    return lines


def is_recorded_form(argument: str, ours: str) -> bool:
    if argument.endswith("(deleted)"):
        # A recording has the name that the file had when it was opened.
        return ours.startswith(argument.partition("<")[0] + "<")
    is_structure = argument.startswith(("{", "[", "~[")) and not ESSENTIAL.match(argument)
    is_pointer = is_structure or argument == "ADDRESS"
    return ours == argument or (is_pointer and ours in ("ADDRESS", "?"))


def agrees_as_recorded(theirs: str, ours: str) -> bool:
    name, arguments, result = split_call(theirs)
    our_name, our_arguments, our_result = split_call(ours)
    if (name, len(arguments)) != (our_name, len(our_arguments)) or not result:
        return False
    if not all(map(is_recorded_form, arguments, our_arguments)):
        return False
    # Which descriptors are ready is in a structure too.
    return our_result in (result, re.sub(r" \((\[|in |out ).*", "", result))


def main() -> None:
    theirs = masked_lines(sys.argv[-2], has_contents=True)
    ours = masked_lines(sys.argv[-1], has_contents=False)
    if "--recorded" in sys.argv:
        for number, (their_line, our_line) in enumerate(zip(theirs, ours)):
            if agrees_as_recorded(their_line, our_line):
                ours[number] = their_line
    if theirs != ours:
        print("\n".join(difflib.unified_diff(theirs, ours, "strace", "cordon", n=0, lineterm="")))
        sys.exit(1)
    print(len(ours))


main()
