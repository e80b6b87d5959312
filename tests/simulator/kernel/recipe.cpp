#include "kernel/recipe.h"

#include <cctype>
#include <cstdlib>

#include "core/errors.h"

namespace sim {
namespace {

void require_recipe(bool holds) {
  require(holds, CUDA_ERROR_INVALID_SOURCE, "the cubin's record is not version 1 of the format");
}

class JsonReader {
 public:
  explicit JsonReader(std::string_view text) : rest_(text) {}

  bool accept(char wanted) {
    while (!rest_.empty() && std::isspace(static_cast<unsigned char>(rest_[0]))) next();
    if (!rest_.starts_with(wanted)) return false;
    next();
    return true;
  }

  void expect(char wanted) { require_recipe(accept(wanted)); }

  std::string string() {
    expect('"');
    std::string value;
    for (char each = next(); each != '"'; each = next()) value += each == '\\' ? escaped() : each;
    return value;
  }

  template <class ReadItem>
  void list(char open, char close, ReadItem read_item) {
    expect(open);
    if (accept(close)) return;
    do read_item(); while (accept(','));
    expect(close);
  }

  template <class ReadValue>
  void object(ReadValue read_value) {
    list('{', '}', [&] {
      const std::string key = string();
      expect(':');
      read_value(key);
    });
  }

 private:
  char next() {
    require_recipe(!rest_.empty());
    const char first = rest_[0];
    rest_.remove_prefix(1);
    return first;
  }

  char escaped() {
    switch (const char letter = next()) {
      case 'b': return '\b';
      case 'f': return '\f';
      case 'n': return '\n';
      case 'r': return '\r';
      case 't': return '\t';
      case 'u': {
        const char digits[] = {next(), next(), next(), next(), '\0'};
        const long code = std::strtol(digits, nullptr, 16);
        return code < 0x80 ? code : '?';  // Kernels have other characters only in comments.
      }
      default: return letter;
    }
  }

  std::string_view rest_;
};

}  // namespace

Recipe parse_recipe(std::string_view json) {
  Recipe recipe;
  JsonReader reader(json);
  reader.object([&](const std::string& key) {
    if (key == "version") {
      reader.expect('1');
    } else if (key == "name") {
      recipe.name = reader.string();
    } else if (key == "source") {
      recipe.source = reader.string();
    } else if (key == "headers") {
      reader.object([&](const std::string& name) { recipe.headers[name] = reader.string(); });
    } else {
      require_recipe(key == "options");
      reader.list('[', ']', [&] { recipe.options.push_back(reader.string()); });
    }
  });
  require_recipe(!recipe.name.empty());
  return recipe;
}

}  // namespace sim
