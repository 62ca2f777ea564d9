/* Keeps one block behind each disguise that the census knows, and loses one. Each has a size of its own. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile uint64_t kept[16][4];
static size_t size = 1000;

static uint64_t next(void) { return (uintptr_t)calloc(1, size += 16); }

static void hide(void) {
    uint64_t packed = next(), inverted = ~next();
    memcpy((char *)kept[0] + 3, &packed, sizeof packed);
    kept[1][0] = next() | 0xBEEFull << 48 | 5;
    kept[2][0] = ~next();
    kept[3][0] = -next();
    kept[4][0] = next() >> 4;
    kept[5][0] = next() << 3;
    kept[6][0] = next() << 12;
    kept[7][0] = next() << 16 | 0x7FF;
    kept[8][0] = 3; /* a Python integer of three digits */
    kept[8][1] = (inverted & 0x3FFFFFFF) | (inverted >> 30 & 0x3FFFFFFF) << 32;
    kept[8][2] = inverted >> 60;
    size = 2008 - 16;
    next();
    free(calloc(1, 1 << 12)); /* so that no register still has the last */
}

static void wipe_the_stack(void) {
    for (volatile char room[1 << 14], *place = room; place < room + sizeof room; place++) *place = 0;
}

int main(void) {
    char line;
    void (*volatile steps[])(void) = {hide, wipe_the_stack};
    steps[0]();
    steps[1]();
    return write(1, "\n", 1) != 1 || read(0, &line, 1) < 0;
}
