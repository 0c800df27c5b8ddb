/** usage: java Work THREADS SECONDS   Each thread computes, and makes some garbage. */
public class Work {
    static volatile Object kept;

    public static void main(String[] words) {
        long end = System.nanoTime() + Long.parseLong(words[1]) * 1_000_000_000L;
        for (int i = 0; i < Integer.parseInt(words[0]); i++)
            new Thread(() -> {
                while (System.nanoTime() < end) {
                    long sum = 0;
                    for (int n = 1; n < 200_000; n++) sum += sum % n + n;
                    kept = new long[] {sum, new byte[20_000].length};
                }
            }).start();
    }
}
