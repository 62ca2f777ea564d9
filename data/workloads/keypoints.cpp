// A keypoint model on OpenVINO, with a new request for each call and ever new images.
//
// It is both a program, `keypoints [CALLS]`, and a workload file. MODEL names the model's file. With LOSE set, each
// call also loses a label of 64 bytes.
#include <cstdio>
#include <cstdlib>
#include <openvino/openvino.hpp>
#include <random>

struct Matcher {
    ov::Core core;
    ov::CompiledModel model = core.compile_model(std::getenv("MODEL"), "CPU", ov::hint::inference_precision(ov::element::f32));
    bool loses = std::getenv("LOSE") != nullptr;
};

__attribute__((noinline)) void write_label(long i) { std::snprintf(new char[64], 64, "image %ld", i); }

extern "C" void *setup() { return new Matcher; }

extern "C" void step(void *state, long i) {
    auto &matcher = *static_cast<Matcher *>(state);
    ov::InferRequest request = matcher.model.create_infer_request();
    ov::Tensor image = request.get_input_tensor();
    std::mt19937 dice(i);
    std::uniform_real_distribution<float> brightness;
    for (size_t k = 0; k < image.get_size(); k++) image.data<float>()[k] = brightness(dice);
    request.infer();
    if (matcher.loses) write_label(i);
}

extern "C" void teardown(void *state) { delete static_cast<Matcher *>(state); }

int main(int count, char **arguments) {
    void *state = setup();
    for (long i = 0; count < 2 || i < std::atol(arguments[1]); i++) {
        step(state, i);
        std::printf("matched image %ld\n", i);
        std::fflush(stdout);
    }
    teardown(state);
}
