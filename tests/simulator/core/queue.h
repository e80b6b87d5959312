// Queued device work, and what is ordered after what.
//
// Work runs only when the host waits for it or for something that depends on it. Each piece also
// carries a vector clock, so that a missing wait is found even if the order it ran in was harmless.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace sim {

using StreamId = uint32_t;
using Ticket = uint64_t;  // Counts submissions over all streams, from 1.

// A set of work: for each stream, everything up to a ticket. Finished work may be left out.
class Clock {
 public:
  void add(StreamId stream, Ticket ticket) { latest_[stream] = ticket; }
  void merge(const Clock& other);
  bool covers(StreamId stream, Ticket ticket) const;
  bool is_finished() const;

 private:
  std::map<StreamId, Ticket> latest_;
};

// Identifies work that has run.
struct Receipt {
  std::string name;
  StreamId stream = 0;
  Ticket ticket = 0;
  Ticket finished_at = 0;  // The last ticket issued when it ran; the host knew of it from then on.
};

struct Work {
  std::string name;
  int device;
  StreamId stream;
  Ticket ticket;
  Clock clock;  // This work and all that it waits for.
  std::function<void(const Work&)> run;

  bool follows(const Receipt& earlier) const {
    return earlier.finished_at < ticket || clock.covers(earlier.stream, earlier.ticket);
  }
  Receipt receipt() const;
};

StreamId new_stream_id();
Ticket new_ticket();
void enqueue(Work work);

// Runs the work in `clock` and nothing else.
void finish(const Clock& clock);
void finish_everything();

// Whether all work that is queued or yet to come follows `earlier`.
bool is_history(const Receipt& earlier);

}  // namespace sim
