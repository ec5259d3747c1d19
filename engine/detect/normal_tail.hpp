#pragma once

#include <cmath>
#include <numbers>

namespace systole::detect {

/// Returns -log10 of the probability that a standard normal variable exceeds `z`. Finite for any finite `z`.
inline double sigmas_to_phi(double z) noexcept {
    using namespace std::numbers;
    // For a probability near 1, log1p preserves the precision that log10 would lose.
    if (z < 0) return -std::log1p(-0.5 * std::erfc(-z / sqrt2)) / ln10;
    if (z < 30) return -std::log10(0.5 * std::erfc(z / sqrt2));
    // erfc underflows near z = 38. For z >= 30 its asymptotic series is accurate to ten digits.
    const double inverse_square = 1 / (z * z);
    const double series = 1 - inverse_square * (1 - 3 * inverse_square * (1 - 5 * inverse_square));
    return (z * z / 2 + std::log(z * std::sqrt(2 * pi) / series)) / ln10;
}

/// The inverse of `sigmas_to_phi` for a positive `phi`, computed by bisection.
inline double phi_to_sigmas(double phi) noexcept {
    double low = -38;
    double high = std::sqrt(2 * std::numbers::ln10 * phi) + 1;
    for (int iteration = 0; iteration < 56; ++iteration) {
        const double middle = (low + high) / 2;
        (sigmas_to_phi(middle) < phi ? low : high) = middle;
    }
    return high;
}

}  // namespace systole::detect
