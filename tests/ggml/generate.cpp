// Runs a model in libllama, as its own programs do. They need llama.cpp's `common` library too,
// which takes longer to build than all of these tests.
//
//   llama_generate model=FILE [prompt=TEXT] [logits=FILE] [lora=FILE] [mmap=0] [contexts=N]
//                  [threads=N] [device=NAME] [cache=q8_0]
//
// With a prompt it prints the likeliest continuation. Without one it feeds fixed tokens, so that
// the logits of two runs can be compared. All contexts run at once, and the file has each one's in
// turn.

#include <llama-cpp.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <iostream>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int kFixedPromptTokens = 40;
constexpr int kSteps = 24;

using Settings = std::map<std::string, std::string>;

struct Output {
  std::string text;
  std::vector<float> logits;
};

template <class Pointer>
Pointer required(Pointer pointer, const char* what) {
  if (!pointer) throw std::runtime_error(std::string("llama.cpp gave no ") + what);
  return pointer;
}

llama_token fixed_token(int position, int vocabulary) { return position * 37 % vocabulary; }

std::vector<llama_token> prompt_tokens(const llama_vocab* vocabulary, const std::string& prompt) {
  std::vector<llama_token> tokens(prompt.empty() ? kFixedPromptTokens : prompt.size() + 2);
  const int room = static_cast<int>(tokens.size());
  if (prompt.empty()) {
    for (int i = 0; i < room; ++i) tokens[i] = fixed_token(i, llama_vocab_n_tokens(vocabulary));
  } else {
    tokens.resize(llama_tokenize(vocabulary, prompt.data(), static_cast<int>(prompt.size()),
                                 tokens.data(), room, true, false));
  }
  return tokens;
}

llama_context_ptr make_context(llama_model* model, const Settings& settings) {
  llama_context_params parameters = llama_context_default_params();
  parameters.n_ctx = 256;
  parameters.n_threads = parameters.n_threads_batch = std::stoi(settings.at("threads"));
  if (settings.at("cache") == "q8_0") parameters.type_k = GGML_TYPE_Q8_0;
  return llama_context_ptr(required(llama_init_from_model(model, parameters), "context"));
}

Output generate(llama_model* model, llama_adapter_lora* adapter, const Settings& settings) {
  const llama_context_ptr context = make_context(model, settings);
  float strength = 1;
  if (adapter != nullptr) llama_set_adapters_lora(context.get(), &adapter, 1, &strength);
  const llama_vocab* vocabulary = llama_model_get_vocab(model);
  const int size = llama_vocab_n_tokens(vocabulary);
  const llama_batch_ext_ptr batch(llama_batch_ext_init(context.get()));

  Output output;
  std::vector<llama_token> tokens = prompt_tokens(vocabulary, settings.at("prompt"));
  llama_pos position = 0;
  for (int step = 0; step < kSteps; ++step) {
    llama_batch_ext_clear(batch.get());
    int last = 0;
    for (const llama_token token : tokens) {
      last = llama_batch_ext_add_token(batch.get(), 0, token);
      llama_batch_ext_set_pos(batch.get(), last, &position);
      ++position;
    }
    llama_batch_ext_set_output_logits(batch.get(), last, true);
    required(llama_process(context.get(), LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0, "logits");
    const std::span logits(llama_get_logits_ith(context.get(), -1), size);
    output.logits.insert(output.logits.end(), logits.begin(), logits.end());

    if (settings.at("prompt").empty()) {
      tokens = {fixed_token(position, size)};
      continue;
    }
    tokens = {static_cast<llama_token>(std::ranges::max_element(logits) - logits.begin())};
    char piece[256];
    output.text.append(piece, llama_token_to_piece(vocabulary, tokens[0], piece, 256, 0, true));
  }
  return output;
}

llama_model_ptr load_model(const Settings& settings) {
  ggml_backend_dev_t devices[] = {ggml_backend_dev_by_name(settings.at("device").c_str()), nullptr};
  llama_model_params parameters = llama_model_default_params();
  parameters.devices = devices;  // Without a name the list is empty, which leaves any card out.
  if (settings.at("mmap") == "0") parameters.load_mode = LLAMA_LOAD_MODE_NONE;
  return llama_model_ptr(
      required(llama_model_load_from_file(settings.at("model").c_str(), parameters), "model"));
}

void run(const Settings& settings) {
  ggml_backend_load_all_from_path(SUBTILE_LLAMA_PROGRAMS);
  llama_backend_init();
  const llama_model_ptr model = load_model(settings);
  llama_adapter_lora_ptr adapter;
  if (const std::string& path = settings.at("lora"); !path.empty()) {
    adapter.reset(required(llama_adapter_lora_init(model.get(), path.c_str()), "adapter"));
  }

  std::vector<std::future<Output>> outputs(std::stoi(settings.at("contexts")));
  for (auto& output : outputs) {
    output = std::async(std::launch::async, generate, model.get(), adapter.get(), settings);
  }
  std::ofstream file(settings.at("logits"), std::ios::binary);
  for (auto& future : outputs) {
    const Output output = future.get();
    std::cout << output.text << '\n';
    file.write(reinterpret_cast<const char*>(output.logits.data()),
               std::ssize(output.logits) * static_cast<int>(sizeof(float)));
  }
}

}  // namespace

int main(int count, char** arguments) try {
  Settings settings = {{"model", ""},    {"prompt", ""}, {"logits", "/dev/null"},
                       {"lora", ""},     {"mmap", "1"},  {"contexts", "1"},
                       {"threads", "2"}, {"device", ""}, {"cache", "f16"}};
  for (const std::string argument : std::span(arguments + 1, count - 1)) {
    const std::size_t equals = argument.find('=');
    settings.at(argument.substr(0, equals)) = argument.substr(equals + 1);
  }
  run(settings);
} catch (const std::exception& error) {
  std::cerr << "llama_generate: " << error.what() << '\n';
  return 1;
}
