#include "common/net/keys.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <sstream>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace cistern::net {
namespace {

namespace fs = std::filesystem;

constexpr const char* kServerSecret = "/server.key";
constexpr const char* kServerPublic = "/server.pub";
constexpr const char* kClientSecret = "/client.key";
constexpr const char* kClientExtension = ".client";
constexpr std::string_view kMark = "cistern-key";
constexpr int kFormat = 1;
constexpr size_t kKeyLetters = 40;
constexpr size_t kLongestFile = 1024;
constexpr size_t kLongestName = 64;

using KeyText = std::array<char, kKeyLetters + 1>;

struct Pair {
  Pair() {
    if (::zmq_curve_keypair(open.data(), secret.data()) != 0) throw Error("this libzmq was built without CURVE");
  }
  KeyText open{};
  KeyText secret{};
};

bool is_there(const std::string& path) {
  std::error_code error;
  if (fs::exists(path, error)) return true;
  if (error) throw BadInput("cannot read {}: {}", path, error.message());
  return false;
}

std::string read_key(const std::string& path) {
  std::istringstream words(read_file(path, kLongestFile));
  std::string mark, text, rest;
  int format = 0;
  words >> mark >> format >> text >> rest;
  if (mark == kMark && format > kFormat)
    throw BadInput("{} has format {}, and this Cistern reads up to {}", path, format, kFormat);
  const bool is_framed = mark == kMark && format == kFormat && text.size() == kKeyLetters && rest.empty();
  std::array<uint8_t, 32> bytes{};
  // ZeroMQ's decoder looks a letter up before it checks it.
  const bool printable = std::ranges::all_of(text, [](char letter) { return letter > ' ' && letter <= '~'; });
  if (!is_framed || !printable || ::zmq_z85_decode(bytes.data(), text.c_str()) == nullptr) {
    throw BadInput("{} holds no key; copy it again as `cistern keygen` wrote it", path);
  }
  return text;
}

void write_key(const std::string& path, const char* key, mode_t mode) {
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file || !write_all(file.number(), fmt::format("{} {} {}\n", kMark, kFormat, key)) ||
      ::fsync(file.number()) != 0) {
    throw BadInput("cannot write {}: {}", path, last_system_error());
  }
}

void make_new_folder(const std::string& folder) {
  for (const char* file : {kServerSecret, kServerPublic, kClientSecret}) {
    if (is_there(folder + file)) throw BadInput("{} holds keys already; name a new folder", folder);
  }
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) throw BadInput("cannot create {}: {}", folder, error.message());
}

std::string client_file(const std::string& cluster_folder, const std::string& name) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  if (name.empty() || name.size() > kLongestName || name.starts_with('.') || !std::ranges::all_of(name, plain)) {
    throw BadInput("{} cannot name a client; use up to {} letters, digits, '-', '_' and '.', with no '.' first",
                   quote(name), kLongestName);
  }
  if (!is_there(cluster_folder + kServerSecret)) {
    throw BadInput("{0} is not a cluster's key folder; `cistern keygen {0}` makes one", cluster_folder);
  }
  return cluster_folder + "/" + name + kClientExtension;
}

}  // namespace

Keys read_keys(const std::string& folder) {
  const bool is_server = is_there(folder + kServerSecret);
  if (!is_server && !is_there(folder + kClientSecret)) {
    throw BadInput("there are no keys in {}; name a folder that `cistern keygen` wrote", folder);
  }
  Keys keys{.folder = fs::absolute(folder),
            .server_public = read_key(folder + kServerPublic),
            .own_secret = read_key(folder + (is_server ? kServerSecret : kClientSecret))};
  KeyText own{};
  if (::zmq_curve_public(own.data(), keys.own_secret.c_str()) != 0) throw Error("this libzmq was built without CURVE");
  keys.own_public = own.data();
  if (is_server && !keys.is_server()) {
    throw BadInput("{0}{1} does not belong to {0}{2}; copy both from one folder", folder, kServerPublic, kServerSecret);
  }
  return keys;
}

ClientList read_clients(const std::string& cluster_folder) {
  ClientList clients;
  std::error_code error;
  for (fs::directory_iterator entry(cluster_folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().extension() != kClientExtension) continue;
    try {
      clients.names[read_key(entry->path())] = entry->path().stem();
    } catch (const BadInput& fault) {
      clients.faults[entry->path()] = fault.what();
    }
  }
  return clients;
}

void make_cluster_keys(const std::string& folder) {
  const Pair pair;
  make_new_folder(folder);
  write_key(folder + kServerSecret, pair.secret.data(), 0600);
  write_key(folder + kServerPublic, pair.open.data(), 0644);
  sync_folder(folder);
}

void add_client(const std::string& cluster_folder, const std::string& name, const std::string& client_folder) {
  const std::string listed = client_file(cluster_folder, name);
  if (is_there(listed)) throw BadInput("{} has a key already; revoke it first, or choose another name", quote(name));
  const std::string server_public = read_key(cluster_folder + kServerPublic);
  const Pair pair;
  make_new_folder(client_folder);
  write_key(client_folder + kClientSecret, pair.secret.data(), 0600);
  write_key(client_folder + kServerPublic, server_public.c_str(), 0644);
  sync_folder(client_folder);
  write_key(listed, pair.open.data(), 0644);
  sync_folder(cluster_folder);
}

void revoke_client(const std::string& cluster_folder, const std::string& name) {
  const std::string listed = client_file(cluster_folder, name);
  if (!is_there(listed)) throw BadInput("{} lets in no client named {}", cluster_folder, quote(name));
  remove_file(listed);
}

}  // namespace cistern::net
