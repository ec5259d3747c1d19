"""A service that executes and echoes one command per line of stdin: scripted_service.py NODE NAME [HANG_LIMIT]"""

import contextlib
import os
import resource
import select
import sys
import threading
import time

import systole

node, name = sys.argv[1:3]
hang_limit = float(sys.argv[3]) if len(sys.argv) > 3 else None
opened_services: list[systole.Service] = []
progress_lock = threading.Lock()


def report_progress() -> None:
    while True:
        with progress_lock:
            opened_services[0].progress()
        time.sleep(0.002)


# The registering thread exits immediately. The daemon must not treat that as the exit of the process.
registration_thread = threading.Thread(target=lambda: opened_services.append(systole.Service(name, hang_limit, node)))
registration_thread.start()
registration_thread.join()
service = opened_services[0]
threading.Thread(target=report_progress, daemon=True).start()
print("open", flush=True)

for command in map(str.strip, sys.stdin):
    if command == "deadlock":
        progress_lock.acquire()
    elif command == "unlock":
        progress_lock.release()
    elif command == "fork":
        if (child_pid := os.fork()) == 0:
            service.close()
            os._exit(0)
        os.waitpid(child_pid, 0)
    elif command == "fork-orphan" and os.fork() == 0:
        # Wait for the end of stdin without reading it, which would race with the parent for the next command.
        stdin_poller = select.poll()
        stdin_poller.register(sys.stdin, select.POLLHUP)
        stdin_poller.poll()
        os._exit(0)
    elif command == "exec":
        service.prepare_exec()
        os.execv(sys.executable, [sys.executable, *sys.argv])
    elif command == "close-descriptors":
        os.closerange(3, 1024)
    elif command == "sandbox":
        os.environ.clear()
        resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))
        with contextlib.suppress(OSError):
            while True:
                os.dup(0)
        if os.geteuid() == 0:
            os.chroot(os.path.dirname(__file__))
            os.setuid(65534)
    elif command == "close":
        progress_lock.acquire()
        service.close()
    elif command == "exit":
        os._exit(0)
    print(command, flush=True)
