//! A figure with its spread.

/// `median unit (least to most)`, or a dash for no values.
pub fn spread(values: impl IntoIterator<Item = f64>, unit: &str) -> String {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let (Some(least), Some(most)) = (values.first(), values.last()) else { return "-".into() };
    let median = (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0;
    let decimals = usize::from(median < 100.0) + usize::from(median < 10.0);
    format!("{median:.decimals$}{unit} ({least:.decimals$} to {most:.decimals$})")
}

/// Seconds, in the unit that suits the least of them.
pub fn time_spread(seconds: &[f64]) -> String {
    let least = seconds.iter().copied().fold(f64::INFINITY, f64::min);
    let units = [(1.0, " s"), (1e3, " ms"), (1e6, " µs")];
    let (factor, unit) = units.into_iter().find(|it| least * it.0 >= 1.0).unwrap_or((1e9, " ns"));
    spread(seconds.iter().map(|value| value * factor), unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_the_median_and_the_range() {
        assert_eq!(spread([3.0, 1.0, 20.0], "×"), "3.00× (1.00 to 20.00)");
        assert_eq!(time_spread(&[0.2, 0.4]), "300 ms (200 to 400)");
        assert_eq!(spread([], "×"), "-");
    }
}
