/* Prints the state and level of PEER, and then every transition on NODE.
 *
 *     cc reader.c $(pkg-config --cflags --libs systole) -o reader && ./reader NODE PEER */
#include <stdio.h>
#include <systole/systole.h>

int main(int argc, char** argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s NODE PEER\n", argv[0]);
        return 2;
    }
    systole_node* node = NULL;
    systole_follower* follower = NULL;
    systole_peer peer;
    /* Create the follower before reading the state, so that no transition is missed in between. */
    if (systole_open(argv[1], &node) < 0 || systole_follow(node, &follower) < 0 ||
        systole_find(node, argv[2], &peer) < 0) {
        fprintf(stderr, "%s\n", systole_error());
        return 1;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);

    systole_reading reading;
    systole_read(node, &peer, &reading);
    printf("%s is %s at level %.2f\n", peer.name, systole_state_name(reading.state), reading.level);

    systole_event event;
    while (systole_next_event(follower, &event, -1) > 0) {
        if (event.kind != SYSTOLE_EVENT_TRANSITION) continue;
        printf("%s is %s (%s)\n", event.peer.name, systole_state_name(event.to),
               systole_reason_name(event.reason));
    }
    systole_unfollow(follower);
    systole_close(node);
    return 0;
}
