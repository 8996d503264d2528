// Preloaded into a program, it numbers the calls that change a folder or sync a file. At call FAULT_STEP it
// says so on stderr, and then does as FAULT says: kill, terminate, fail, or pause until stdin closes.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/types.h>
#include <unistd.h>

static int fails(void) {
    static atomic_int steps;
    if (steps++ != atoi(getenv("FAULT_STEP")) || write(2, "fault\n", 6) != 6) return 0;
    char fault = *getenv("FAULT"), byte;
    if (fault == 'k') raise(SIGKILL);
    if (fault == 't') return kill(getpid(), SIGTERM);
    if (fault == 'p') return read(0, &byte, 1) < 0;
    errno = EIO;
    return 1;
}

#define STEP(name, parameters, arguments) \
    int name parameters { return fails() ? -1 : ((int(*) parameters)dlsym(RTLD_NEXT, #name))arguments; }

// A kill loses nothing that was written, so there is no need to wait for the disk.
int fsync(int file) { return -fails(); }

STEP(mkdir, (const char *path, mode_t mode), (path, mode))
STEP(rename, (const char *from, const char *to), (from, to))
STEP(rmdir, (const char *path), (path))
STEP(unlink, (const char *path), (path))
STEP(unlinkat, (int folder, const char *path, int flags), (folder, path, flags))
