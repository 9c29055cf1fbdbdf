/* Lets heat spread along a rod whose ends stay at their temperatures. */

#include <stdio.h>
#include <stdlib.h>

#define MAX_POINTS 100000
#define DIFFUSIVITY 0.23

static double now[MAX_POINTS + 1], next[MAX_POINTS];

int main(int argc, char **argv) {
    int points = 0;
    while (points <= MAX_POINTS && scanf("%lf", &now[points]) == 1) points++;
    if (argc != 2 || !feof(stdin) || points < 3 || points > MAX_POINTS) {
        fprintf(stderr, "usage: heat STEPS < ROD, with 3 to %d numbers in ROD\n", MAX_POINTS);
        return 2;
    }
    for (long step = atol(argv[1]); step > 0; step--) {
        for (int i = 1; i < points - 1; i++)
            next[i] = now[i] + DIFFUSIVITY * (now[i - 1] - 2 * now[i] + now[i + 1]);
        for (int i = 1; i < points - 1; i++) now[i] = next[i];
    }
    puts("point,temperature");
    for (int i = 0; i < points; i++) printf("%d,%.17g\n", i, now[i]);
    return 0;
}
