#include "support/interruption.h"

#include <signal.h>

#include "support/list.h"

static void (*volatile tidiers[4])(void);

static void tidy_and_die(int signal) {
    for (size_t i = 0; i < COUNT_OF(tidiers) && tidiers[i]; i++)
        tidiers[i]();
    sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(signal);
}

void on_interruption(void (*tidy)(void)) {
    static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXCPU};
    size_t free_place = 0;
    while (free_place + 1 < COUNT_OF(tidiers) && tidiers[free_place] && tidiers[free_place] != tidy)
        free_place++;
    tidiers[free_place] = tidy;
    struct sigaction action = {.sa_handler = tidy_and_die};
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < COUNT_OF(SIGNALS); i++) {
        struct sigaction old;
        if (sigaction(SIGNALS[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(SIGNALS[i], &action, NULL);
    }
    // Past a limit on file size, a write should fail rather than kill us with a file half made.
    signal(SIGXFSZ, SIG_IGN);
}
