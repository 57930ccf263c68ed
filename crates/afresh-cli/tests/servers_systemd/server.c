/* A server on libsystemd. It gets ready once /run/warm exists, and answers with its config. */

#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int sd_listen_fds(int unset);
int sd_notify(int unset, const char *state);
int sd_watchdog_enabled(int unset, uint64_t *microseconds);

int main(void) {
    char config[64];
    uint64_t limit;
    FILE *file = fopen("/etc/app.conf", "r"), *pid = fopen("/run/server.pid", "w");
    if (sd_listen_fds(0) != 1) return 3;
    if (sd_watchdog_enabled(0, &limit) <= 0) return 4;
    if (!file || !pid || !fgets(config, sizeof config, file)) return 5;
    fprintf(pid, "%d", getpid());
    fclose(pid);

    sd_notify(0, "STATUS=warming up");
    while (access("/run/warm", F_OK) != 0) usleep(100000);
    sd_notify(0, "READY=1\nSTATUS=serving");
    for (struct pollfd listener = {3, POLLIN, 0};;) {
        sd_notify(0, "WATCHDOG=1");
        if (poll(&listener, 1, limit / 4000) > 0) {
            int client = accept(3, NULL, NULL);
            dprintf(client, "%s", config);
            close(client);
        }
    }
}
