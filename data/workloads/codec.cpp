// A small decoder with a real bug: one path returns without deleting its header.
#include <vector>

struct Header { char bytes[200]; };
struct Decoder { std::vector<char> frame; Header *last; };

extern "C" {
Decoder *open_decoder() { return new Decoder(); }
void close_decoder(Decoder *decoder) { delete decoder; }

int decode_frame(Decoder *decoder, int size) {
    decoder->last = new Header();
    decoder->frame.assign(size, 1);
    if (size % 4 == 0) return size;  // the bug
    delete decoder->last;
    return size;
}

// With these three, the file is also a workload by itself.
void *setup() { return open_decoder(); }
void step(void *decoder, long i) { decode_frame(static_cast<Decoder *>(decoder), 100000 + i % 1000); }
void teardown(void *decoder) { close_decoder(static_cast<Decoder *>(decoder)); }
}
