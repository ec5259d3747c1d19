/* Usage: victim NODE MEBIBYTES. Populates that much memory, registers the service "db" and waits for a
 * signal. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <systole/systole.h>
#include <unistd.h>

int main(int argc, char** argv) {
    systole_service* service = NULL;
    if (argc != 3) return 2;
    const size_t size = strtoul(argv[2], NULL, 10) << 20;
    if (mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) ==
        MAP_FAILED)
        return 1;
    if (systole_service_open(argv[1], "db", 0, &service) < 0) return fprintf(stderr, "%s\n", systole_error());
    return pause();
}
