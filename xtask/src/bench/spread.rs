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

/// Student's t for a 95% interval, from one degree of freedom. The last stands for any more.
const STUDENT: [f64; 15] =
    [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13];

/// `mean× ± half its 95% interval`, or a dash for no values.
pub fn ratio_interval(values: impl IntoIterator<Item = f64>) -> String {
    let values: Vec<f64> = values.into_iter().collect();
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let decimals = [100.0, 10.0, 2.0].into_iter().filter(|&limit| mean < limit).count();
    match values.len() {
        0 => "-".into(),
        1 => format!("{mean:.decimals$}×"),
        length => {
            let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
            let error = (squares / (count - 1.0) / count).sqrt();
            let half = STUDENT[(length - 2).min(STUDENT.len() - 1)] * error;
            format!("{mean:.decimals$}× ± {half:.decimals$}")
        }
    }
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

    #[test]
    fn the_interval_is_student_s() {
        assert_eq!(ratio_interval([1.0, 1.01, 1.02]), "1.010× ± 0.025");
        assert_eq!(ratio_interval([250.0]), "250×");
    }
}
