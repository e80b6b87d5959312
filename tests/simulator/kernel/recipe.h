// The JSON record that the kernel cache keeps beside each cubin.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace sim {

struct Recipe {
  std::string name;
  std::string source;
  std::map<std::string, std::string> headers;
  std::vector<std::string> options;
};

Recipe parse_recipe(std::string_view json);

}  // namespace sim
