#pragma once

#include <boost/lockfree/spsc_queue.hpp>

namespace systole {

/// A bounded, wait-free queue from one thread to one other. A push releases and a pop acquires, so the
/// consumer sees what the producer wrote before the push.
template <class Item, std::size_t Capacity>
using spsc_queue = boost::lockfree::spsc_queue<Item, boost::lockfree::capacity<Capacity>>;

}  // namespace systole
