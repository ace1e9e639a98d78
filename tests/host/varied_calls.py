"""Makes many kinds of call, and the same ones in the same order in every run."""

import contextlib
import ctypes
import fcntl
import os
import resource
import select
import signal
import socket
import struct
import time

# Nothing listens on the port of tcpmux.
for family, host in [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]:
    with contextlib.suppress(OSError), socket.socket(family) as refused:
        refused.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        refused.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 5))
        refused.connect((host, 1))

server = socket.socket(socket.AF_UNIX)
server.bind("server.sock")
server.listen()
client = socket.socket(socket.AF_UNIX)
client.connect("server.sock")
accepted, _ = server.accept()
client.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE)
client.sendmsg([b"head", b"body"])
select.select([accepted], [client], [], 1)
poll = select.poll()
poll.register(accepted, select.POLLIN)
poll.register(server, select.POLLIN)
poll.poll(1000)
accepted.recvmsg(6)
accepted.recv(100, socket.MSG_DONTWAIT)
poll.poll(0)

datagrams = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
datagrams.bind(("127.0.0.1", 0))
datagrams.sendto(b"ping", datagrams.getsockname())
datagrams.recvfrom(100)

reader, writer = os.pipe()
os.writev(writer, [b"ab", b"", b"cde"])
os.readv(reader, [bytearray(3), bytearray(8)])
with open("file", "w+b", buffering=0) as file:
    file.write(bytes(100))
    fcntl.lockf(file, fcntl.LOCK_EX, 10, 5)
    os.sendfile(writer, file.fileno(), 10, 20)
    os.utime("file", ns=(1_700_000_000_000_000_001, 1_700_000_000_000_000_000))
    os.rename("file", "moved")
    os.unlink("moved")
    os.fsync(file.fileno())

signal.signal(signal.SIGUSR1, lambda *_: None)
os.kill(os.getpid(), signal.SIGUSR1)
# With SIGCHLD blocked, it cannot interrupt the wait in one run and not in another.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGRTMIN])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if (child := os.fork()) == 0:
    ctypes.string_at(8)
os.waitpid(child, 0)
os.waitpid(os.posix_spawn("/bin/false", ["false", "two words", ""], {}), 0)
select.select([], [], [], 0.001)
time.clock_getres(time.CLOCK_MONOTONIC)
