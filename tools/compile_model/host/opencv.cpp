// Run the built-in ONNX file with OpenCV's dnn module.
#include <cstring>
#include <opencv2/dnn.hpp>

extern "C" {
#include "buffers.h"

extern const char model_file[], model_file_end[];
}

static cv::dnn::Net net;

void model_load() try {
    tensors_allocate();
    net = cv::dnn::readNetFromONNX(model_file, static_cast<size_t>(model_file_end - model_file));
} catch (const cv::Exception &error) {
    fail("%s", error.err.c_str());
}

void model_run() try {
    const std::vector<std::string> names = {MODEL_TENSOR_NAMES};
    for (int i = 0; i < MODEL_INPUTS; i++) {
        const std::vector<int> shape(tensors[i].shape, tensors[i].shape + tensors[i].rank);
        net.setInput(cv::Mat(shape, CV_32F, tensors[i].data), names[i]);
    }
    std::vector<cv::Mat> outputs;
    net.forward(outputs, std::vector<std::string>(names.begin() + MODEL_INPUTS, names.end()));
    for (int i = 0; i < MODEL_OUTPUTS; i++) {
        if (outputs[i].total() * outputs[i].elemSize() != tensor_bytes(model_output(i)))
            fail("OpenCV gives output %d another size", i);
        std::memcpy(model_output(i)->data, outputs[i].data, tensor_bytes(model_output(i)));
    }
} catch (const cv::Exception &error) {
    fail("%s", error.err.c_str());
}
